from stackbuild.cli import main

raise SystemExit(main())
