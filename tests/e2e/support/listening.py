"""A script that listens on its host's address."""

LISTEN = """
import os, socket, sys, time
with socket.create_server(("127.0.0.1", 7777)):
    print("listening")
    while os.path.exists(sys.argv[1]):
        time.sleep(0.05)
"""
