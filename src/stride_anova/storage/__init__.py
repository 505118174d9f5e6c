"""The saved file format, pickling, and the migrations from earlier versions."""
