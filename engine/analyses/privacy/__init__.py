"""What a released hidden state gives away, and what hiding it costs."""
