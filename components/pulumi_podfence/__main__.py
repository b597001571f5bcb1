from pulumi_podfence.cli import main

main()
