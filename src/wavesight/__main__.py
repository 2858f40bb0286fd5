from wavesight.cli.main import main

main()
