(core module $m
  (table 0 funcref)
  (func $grow (loop (drop (table.grow (ref.null func) (i32.const 100000))) (br 0)))
  (start $grow))
(core instance (instantiate $m))
