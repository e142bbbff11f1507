from oxinb.cli import main

raise SystemExit(main())
