"""The forgers that `forgery.py` plays, and the court that they are played in."""
