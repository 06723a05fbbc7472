from updn.data.questions.readers.parquet import embedded_photos as embedded_photos
