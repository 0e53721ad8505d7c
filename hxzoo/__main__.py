from hxzoo.cli import main

raise SystemExit(main())
