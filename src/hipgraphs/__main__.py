"""`python -m hipgraphs`."""

from hipgraphs.cli.main import main

raise SystemExit(main())
