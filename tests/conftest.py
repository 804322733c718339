import signal

# A shell starts a background job with Ctrl-C ignored, and the servers that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
