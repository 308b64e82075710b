"""The same as `slidebench evaluate`."""

from slidebench.cli import run

if __name__ == "__main__":
    run("evaluate")
