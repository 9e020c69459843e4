from jaxvec.cli import main

main(prog_name="jaxvec")
