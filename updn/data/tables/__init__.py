"""Tables of questions and of predictions. Readers give plain rows, each is checked once, and Arrow is built last."""
