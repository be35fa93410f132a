(core module (func $again (return_call $again)))
