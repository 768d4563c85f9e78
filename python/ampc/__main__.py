from _ampc_command import main

main()
