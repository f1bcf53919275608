import sys

from stylegan.cli import main

sys.exit(main())
