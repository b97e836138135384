//! Decides which traces are recorded, and makes their ids.

use std::sync::atomic::{AtomicU64, Ordering};

use geminga_protocol::trace::TraceContext;

/// W3C Trace Context has the last 7 bytes of a trace's id be random.
const RANDOM_BITS: u32 = 56;

/// It goes by a trace's id alone, so nodes with the same ratio agree.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sampler {
    /// The least random part that is sampled.
    threshold: u64,
    follows_parent: bool,
}

impl Sampler {
    pub fn new(ratio: f64, follows_parent: bool) -> Self {
        Self { threshold: ((1.0 - ratio) * (1u64 << RANDOM_BITS) as f64) as u64, follows_parent }
    }

    #[inline]
    pub(super) fn sample(&self, parent: Option<TraceContext>, ids: &Ids) -> Option<TraceContext> {
        let passes = |low: u64| low % (1 << RANDOM_BITS) >= self.threshold;
        let trace_id = match parent {
            Some(parent) if self.follows_parent => parent.sampled.then_some(parent.trace_id)?,
            Some(TraceContext { trace_id, .. }) => {
                passes(u128::from_be_bytes(trace_id) as u64).then_some(trace_id)?
            }
            None => {
                let low = Some(ids.next()).filter(|low| passes(*low))?;
                (u128::from(ids.next()) << 64 | u128::from(low)).to_be_bytes()
            }
        };
        Some(TraceContext { trace_id, span_id: ids.next().to_be_bytes(), sampled: true })
    }
}

/// SplitMix64. Every batch draws from it, so it takes no lock and a dozen instructions.
#[derive(Debug)]
pub(super) struct Ids(AtomicU64);

impl Ids {
    pub fn new(seed: u64) -> Self {
        Self(seed.into())
    }

    /// Never 0, which is no id.
    fn next(&self) -> u64 {
        let bits = self.0.fetch_add(0x9e37_79b9_7f4a_7c15, Ordering::Relaxed);
        let bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (bits ^ (bits >> 31)).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_takes_its_share_and_another_node_takes_the_same_traces() {
        let ids = Ids::new(7);
        let begun =
            |ratio| Vec::from_iter((0..100_000).filter_map(|_| Sampler::new(ratio, true).sample(None, &ids)));
        let (all, some) = (begun(1.0), begun(0.01));
        assert_eq!((all.len(), begun(0.0).len()), (100_000, 0));
        assert!((900..1100).contains(&some.len()), "{}", some.len());

        let continued = |parents: &[TraceContext], sampler: Sampler| {
            parents.iter().filter_map(|parent| sampler.sample(Some(*parent), &ids)).count()
        };
        assert_eq!(continued(&some, Sampler::new(0.01, false)), some.len());
        assert!((900..1100).contains(&continued(&all, Sampler::new(0.01, false))));
        assert_eq!(continued(&all, Sampler::new(0.0, true)), all.len());
        assert_eq!(continued(&[TraceContext { sampled: false, ..all[0] }], Sampler::new(1.0, true)), 0);
    }
}
