import sys

from locum.cli.main import main

sys.exit(main())
