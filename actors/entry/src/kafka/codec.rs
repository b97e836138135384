//! The compressions of Kafka's batches. None of them states its size, so each is cut off at a cap.

use std::io::{Read, Write};

use bytes::{Buf, BufMut};
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
use geminga_protocol::batch::Packing;
use geminga_protocol::{Error, Result};

use super::malformed;
use crate::body::too_large;

/// What Java's library puts in front of its Snappy blocks. Two versions of 4 bytes follow.
const XERIAL: &[u8] = b"\x82SNAPPY\0";

const LZ4_MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];
/// Independent blocks of 64 KiB, and the checksum of saying so.
const LZ4_DESCRIPTOR: [u8; 3] = [0x60, 0x40, 0x82];
const LZ4_WINDOW_BYTES: usize = 64 << 10;
/// In a block's size: it is not compressed.
const LZ4_STORED: u32 = 1 << 31;

/// How a batch's records are compressed. The numbers are the protocol's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    /// Not at all.
    None = 0,
    /// A gzip stream.
    Gzip = 1,
    /// Snappy: one raw block, or Java's framing of many.
    Snappy = 2,
    /// An LZ4 frame.
    Lz4 = 3,
    /// Zstandard frames.
    Zstd = 4,
}

impl Codec {
    /// Every one, in the order of their numbers.
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn pack(self, plain: &[u8]) -> Result<Vec<u8>> {
        match self {
            Self::None => Ok(plain.to_vec()),
            Self::Gzip => {
                let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
                let packed = encoder.write_all(plain).and_then(|()| encoder.finish());
                packed.map_err(|error| Error::invalid(format!("cannot compress with gzip: {error}")))
            }
            Self::Snappy => Packing::Snappy.pack(plain),
            Self::Lz4 => Ok(pack_lz4(plain)),
            Self::Zstd => Packing::Zstd.pack(plain),
        }
    }

    pub(super) fn unpack(self, packed: &[u8], bytes_max: usize) -> Result<Vec<u8>> {
        let mut plain = Plain { bytes: Vec::new(), bytes_max, is_over_cap: false };
        let unpacked = match self {
            Self::None => plain.extend(packed),
            Self::Gzip => plain.read(MultiGzDecoder::new(packed)),
            Self::Snappy => plain.snappy(packed),
            Self::Lz4 => plain.lz4(packed),
            Self::Zstd => zstd::Decoder::with_buffer(packed).ok().and_then(|stream| plain.read(stream)),
        };
        match unpacked {
            Some(()) => Ok(plain.bytes),
            None if plain.is_over_cap => {
                Err(too_large(&format!("it is over {bytes_max} bytes uncompressed")))
            }
            None => Err(malformed(&format!("its {self:?} data does not decompress"))),
        }
    }
}

/// What has been decompressed so far.
struct Plain {
    bytes: Vec<u8>,
    bytes_max: usize,
    is_over_cap: bool,
}

impl Plain {
    fn admit(&mut self, more: usize) -> Option<()> {
        self.is_over_cap = self.bytes.len().saturating_add(more) > self.bytes_max;
        (!self.is_over_cap).then_some(())
    }

    fn extend(&mut self, more: &[u8]) -> Option<()> {
        self.admit(more.len()).map(|()| self.bytes.extend_from_slice(more))
    }

    fn read(&mut self, mut stream: impl Read) -> Option<()> {
        (&mut stream).take(self.bytes_max as u64).read_to_end(&mut self.bytes).ok()?;
        self.admit(stream.read(&mut [0]).ok()?)
    }

    fn snappy(&mut self, packed: &[u8]) -> Option<()> {
        let Some(framed) = packed.strip_prefix(XERIAL) else { return self.snappy_block(packed) };
        let mut blocks = framed.get(8..)?;
        while !blocks.is_empty() {
            let size = blocks.try_get_u32().ok()? as usize;
            self.snappy_block(blocks.split_off(..size)?)?;
        }
        Some(())
    }

    fn snappy_block(&mut self, block: &[u8]) -> Option<()> {
        // A copy of 64 bytes takes 3, so a larger claim is false.
        let size = snap::raw::decompress_len(block).ok().filter(|size| size / 32 <= block.len())?;
        self.admit(size)?;
        let at = self.bytes.len();
        self.bytes.resize(at + size, 0);
        snap::raw::Decoder::new().decompress(block, &mut self.bytes[at..]).ok().map(drop)
    }

    /// The frame's own checksums are passed over, since the batch's covers all of it.
    fn lz4(&mut self, packed: &[u8]) -> Option<()> {
        let (&[flags, sizes], mut rest) = packed.strip_prefix(&LZ4_MAGIC)?.split_first_chunk()?;
        let flag = |bit: u8| usize::from(flags >> bit & 1);
        let (independent, block_sums, content_size, dictionary) = (flag(5), flag(4), flag(3), flag(0));
        (flags >> 6 == 1 && dictionary == 0).then_some(())?;
        rest.split_off(..8 * content_size + 1)?;
        let mut scratch = vec![0; 1 << (8 + 2 * (sizes >> 4 & 7))];
        while let size @ 1.. = rest.try_get_u32_le().ok()? {
            let block = rest.split_off(..(size & !LZ4_STORED) as usize)?;
            rest.split_off(..4 * block_sums)?;
            if size & LZ4_STORED != 0 {
                self.extend(block)?;
                continue;
            }
            let window = &self.bytes[self.bytes.len().saturating_sub((1 - independent) * LZ4_WINDOW_BYTES)..];
            let size = lz4_flex::block::decompress_into_with_dict(block, &mut scratch, window).ok()?;
            self.extend(&scratch[..size])?;
        }
        Some(())
    }
}

fn pack_lz4(plain: &[u8]) -> Vec<u8> {
    let mut out = [&LZ4_MAGIC[..], &LZ4_DESCRIPTOR].concat();
    for block in plain.chunks(LZ4_WINDOW_BYTES) {
        let packed = lz4_flex::block::compress(block);
        let (kept, flag) = if packed.len() < block.len() { (&packed[..], 0) } else { (block, LZ4_STORED) };
        out.put_u32_le(kept.len() as u32 | flag);
        out.put_slice(kept);
    }
    out.put_u32_le(0);
    out
}
