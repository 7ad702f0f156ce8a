"""serve.py keystone|heat PORT [OPTION...], in the environment that install.sh makes."""

import sys
from importlib import import_module


def main() -> None:
    # OpenStack reads the remaining options as its modules load.
    name, port = sys.argv.pop(1), sys.argv.pop(1)
    if name == "heat":
        backend = import_module("oslo_service.backend")
        backend.init_backend(backend.BackendType.THREADING)
    application = import_module(f"{name}.wsgi.api").application
    if name == "heat":
        # In one process with the API, the engine needs no message broker.
        import_module("heat.engine.service").EngineService("test", "engine").start()
    import_module("waitress").serve(application, listen=f"127.0.0.1:{port}", threads=8)


main()
