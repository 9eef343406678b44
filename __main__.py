"""`python -m ipuc`, which is the `ipuc` command."""

from .cli.main import main

if __name__ == "__main__":
    main(prog_name="ipuc")
