from benchloom._cli.app import main

main()
