from inion.cli import main

main()
