(type $thing (resource (rep i32)))
(core func $new (canon resource.new $thing))
(core module $m
  (import "" "new" (func $new (param i32) (result i32)))
  (func $flood (loop (drop (call $new (i32.const 0))) (br 0)))
  (start $flood))
(core instance (instantiate $m (with "" (instance (export "new" (func $new))))))
