(component $c0 (core module $m (memory 0)) (core instance (instantiate $m)))
(component $c1 (instance (instantiate $c0)) (instance (instantiate $c0)) (instance (instantiate $c0)) (instance (instantiate $c0)))
(component $c2 (instance (instantiate $c1)) (instance (instantiate $c1)) (instance (instantiate $c1)) (instance (instantiate $c1)))
(instance (instantiate $c2))
