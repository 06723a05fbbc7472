from .card import render_card as render_card
from .publishing import model_files as model_files
from .publishing import push_to_hub as push_to_hub
