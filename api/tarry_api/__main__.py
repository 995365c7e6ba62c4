import sys

from tarry_api.cli import main

sys.exit(main())
