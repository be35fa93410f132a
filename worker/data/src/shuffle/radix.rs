//! A stable radix sort of 128-bit entries, whose low bits are carried and not compared.

/// Up to this many entries, comparing beats another radix pass.
const FEW: usize = 24;
/// More buckets than this overflow the cache while scattering.
const RADIX_BITS: u32 = 11;

/// `scratch` is as long as `entries`.
pub(super) fn sort<const CARRIED_BITS: u32>(entries: &mut [u128], scratch: &mut [u128]) {
    if entries.len() <= FEW {
        return insertion_sort::<CARRIED_BITS>(entries);
    }
    sort_level::<CARRIED_BITS>(entries, scratch, false);
}

/// Goes by the highest bits that differ. The result is in `other` if `swap` is set. Each level
/// spends at least 4 bits or all that are left, which bounds the recursion.
fn sort_level<const CARRIED_BITS: u32>(entries: &mut [u128], other: &mut [u128], swap: bool) {
    let differing = entries.iter().fold(0, |bits, entry| bits | entry ^ entries[0]) >> CARRIED_BITS;
    if differing == 0 {
        if swap {
            other.copy_from_slice(entries);
        }
        return;
    }
    let (top, bottom) = (differing.ilog2() + 1, differing.trailing_zeros());
    let bits = (entries.len().ilog2() + 1).min(RADIX_BITS).min(top - bottom);
    let shift = top - bits + CARRIED_BITS;
    let ends = scatter(entries, other, bits, |entry| (entry >> shift) as usize);

    // Buckets of a few are sorted together, as no entry passes the start of its own.
    let is_last = bits == top - bottom;
    let finish = |small: &mut [u128], home: &mut [u128]| {
        if !is_last {
            insertion_sort::<CARRIED_BITS>(small);
        }
        if !swap {
            home.copy_from_slice(small);
        }
    };
    let (mut finished, mut start) = (0, 0);
    for end in ends.into_iter().map(|end| end as usize).take_while(|_| !is_last) {
        if end - start > FEW {
            finish(&mut other[finished..start], &mut entries[finished..start]);
            sort_level::<CARRIED_BITS>(&mut other[start..end], &mut entries[start..end], !swap);
            finished = end;
        }
        start = end;
    }
    finish(&mut other[finished..], &mut entries[finished..]);
}

/// Orders by the lowest `bits` of `digit`. Returns where each bucket ends.
#[inline(always)]
fn scatter(from: &[u128], to: &mut [u128], bits: u32, digit: impl Fn(u128) -> usize) -> Vec<u32> {
    let mut next = vec![0u32; 1 << bits];
    let mask = next.len() - 1;
    for &entry in from {
        next[digit(entry) & mask] += 1;
    }
    let mut total = 0;
    for count in &mut next {
        total += std::mem::replace(count, total);
    }
    for &entry in from {
        let place = &mut next[digit(entry) & mask];
        to[*place as usize] = entry;
        *place += 1;
    }
    next
}

fn insertion_sort<const CARRIED_BITS: u32>(entries: &mut [u128]) {
    for unsorted in 1..entries.len() {
        let (entry, mut at) = (entries[unsorted], unsorted);
        while at > 0 && entries[at - 1] >> CARRIED_BITS > entry >> CARRIED_BITS {
            entries[at] = entries[at - 1];
            at -= 1;
        }
        entries[at] = entry;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_end_up_as_a_stable_sort_leaves_them_whichever_bits_differ() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [0, 1, FEW, FEW + 1, 100, 5_000, 40_000] {
            for mask in [0, 1, 0x7ff, 0xf_ffff, 0xff00_0000_0000_00ff, 0x3f << 30, u64::MAX] {
                let skewed = |random: &mut fastrand::Rng| random.u64(..) >> random.u32(..64) & mask;
                let entry = |_| u128::from(skewed(&mut random)) << 64 | u128::from(random.u64(..));
                let mut entries = Vec::from_iter((0..count).map(entry));
                let mut expected = entries.clone();
                expected.sort_by_key(|entry| entry >> 64);
                sort::<64>(&mut entries, &mut vec![0; count]);
                assert!(entries == expected, "{count} entries under {mask:x}");
            }
        }
    }
}
