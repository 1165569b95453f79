from fauve.cli import main

main()
