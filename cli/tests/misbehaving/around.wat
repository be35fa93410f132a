;; An initializer in name only. Each case's fields go in here, and act as it is instantiated.
(component
  (; FIELDS ;)
  (core module $idle (func (export "run")))
  (core instance $idle (instantiate $idle))
  (func $run (canon lift (core func $idle "run")))
  (instance $exports (export "initialize" (func $run)))
  (export "heddle:plugin/catalog@1.0.0" (instance $exports))
  (export "heddle:plugin/initializer@1.0.0" (instance $exports)))
