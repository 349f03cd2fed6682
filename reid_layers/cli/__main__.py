from reid_layers.cli.main import main

main(prog_name="reid-layers")
