(import "wasi:io/poll@0.2.0" (instance $poll (export "pollable" (type (sub resource)))))
(alias export $poll "pollable" (type $pollable))
(import "wasi:clocks/monotonic-clock@0.2.0" (instance $clock
  (export "subscribe-duration" (func (param "when" u64) (result (own $pollable))))))
(core func $later (canon lower (func $clock "subscribe-duration")))
(core module $m
  (import "" "later" (func $later (param i64) (result i32)))
  (func $flood (loop (drop (call $later (i64.const 1))) (br 0)))
  (start $flood))
(core instance (instantiate $m (with "" (instance (export "later" (func $later))))))
