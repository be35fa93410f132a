(core module $m (func $spin (loop (br 0))) (start $spin))
(core instance (instantiate $m))
