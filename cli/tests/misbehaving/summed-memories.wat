(core module $m (memory 160))
(core instance (instantiate $m))
(core instance (instantiate $m))
