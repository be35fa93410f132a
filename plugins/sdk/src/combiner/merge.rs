//! Ways to make one value of two.

/// How a [`Combiner`](crate::Combiner) merges values. The job's result must not depend on how
/// values are grouped or ordered.
pub trait Merge<V> {
    /// Folds `next` into `total`.
    fn merge(total: &mut V, next: V);
}

/// Adds numbers, and pairs and triples of them item by item. Integer overflow panics.
pub struct Sum;

/// Keeps the least value.
pub struct Min;

/// Keeps the greatest value.
pub struct Max;

macro_rules! sum_integers {
    ($($integer:ty)*) => {$(
        impl Merge<$integer> for Sum {
            #[inline(always)]
            fn merge(total: &mut $integer, next: $integer) {
                *total = total
                    .checked_add(next)
                    .expect(concat!("the sum does not fit in ", stringify!($integer)));
            }
        }
    )*};
}

sum_integers!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);

impl Merge<f32> for Sum {
    #[inline(always)]
    fn merge(total: &mut f32, next: f32) {
        *total += next;
    }
}

impl Merge<f64> for Sum {
    #[inline(always)]
    fn merge(total: &mut f64, next: f64) {
        *total += next;
    }
}

/// With no value, a combiner drops repeated keys.
impl Merge<()> for Sum {
    #[inline(always)]
    fn merge((): &mut (), (): ()) {}
}

impl<A, B> Merge<(A, B)> for Sum
where
    Self: Merge<A> + Merge<B>,
{
    #[inline(always)]
    fn merge(total: &mut (A, B), next: (A, B)) {
        Self::merge(&mut total.0, next.0);
        Self::merge(&mut total.1, next.1);
    }
}

impl<A, B, C> Merge<(A, B, C)> for Sum
where
    Self: Merge<A> + Merge<B> + Merge<C>,
{
    #[inline(always)]
    fn merge(total: &mut (A, B, C), next: (A, B, C)) {
        Self::merge(&mut total.0, next.0);
        Self::merge(&mut total.1, next.1);
        Self::merge(&mut total.2, next.2);
    }
}

impl<V: PartialOrd> Merge<V> for Min {
    #[inline(always)]
    fn merge(total: &mut V, next: V) {
        if next < *total {
            *total = next;
        }
    }
}

impl<V: PartialOrd> Merge<V> for Max {
    #[inline(always)]
    fn merge(total: &mut V, next: V) {
        if next > *total {
            *total = next;
        }
    }
}
