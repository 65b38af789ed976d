from pgsquehub.cli import main

main(prog_name="pgsquehub")
