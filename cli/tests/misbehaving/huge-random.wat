(import "wasi:random/random@0.2.0" (instance $random
  (export "get-random-bytes" (func (param "len" u64) (result (list u8))))))
(core module $heap
  (memory (export "memory") 1)
  (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 8)))
(core instance $heap (instantiate $heap))
(core func $get (canon lower (func $random "get-random-bytes")
  (memory (core memory $heap "memory")) (realloc (core func $heap "realloc"))))
(core module $m
  (import "" "get" (func $get (param i64 i32)))
  (func $ask (call $get (i64.const 0x10000000000) (i32.const 0)))
  (start $ask))
(core instance (instantiate $m (with "" (instance (export "get" (func $get))))))
