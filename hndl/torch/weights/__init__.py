"""Fill a network that is written in HNDL with weights from elsewhere. `load.py` has the steps in order."""
