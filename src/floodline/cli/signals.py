"""How a service is told to stop, and to read its settings again."""

import signal
import threading


def stop_and_reload() -> tuple[threading.Event, threading.Event]:
    stop, reload = threading.Event(), threading.Event()
    for number, flag in (signal.SIGTERM, stop), (signal.SIGINT, stop), (signal.SIGHUP, reload):
        # On another thread, since the interrupted one may hold the flag's lock.
        signal.signal(number, lambda *_, flag=flag: threading.Thread(target=flag.set).start())
    return stop, reload
