from floodline.cli import main

main()
