from carjax.cli import main

main()
