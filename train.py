"""The same as `slidebench train`."""

from slidebench.cli import run

if __name__ == "__main__":
    run("train")
