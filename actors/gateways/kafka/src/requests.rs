//! Reads frames, taking credit for each before it allocates. A frame is its size, an API's key and the rest.

use std::io;

use bytes::Bytes;
use geminga_runtime::server::Arrival;
use geminga_runtime::{Budget, Credit, Share, read_frame};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::api::{Api, Request};
use crate::wire::Malformed;

/// Several entries of the largest size, so that one which is too large can be refused by name.
const PRODUCE_BYTES_MAX: usize = 32 << 20;
const REQUEST_BYTES_MAX: usize = 4 << 20;
/// What a request costs in memory apart from its bytes.
const REQUEST_BYTES: usize = 1 << 10;
/// About how much larger a request without batches is once decoded.
const REQUEST_GROWTH: usize = 8;

pub(crate) struct Requests<R> {
    source: BufReader<R>,
    arrival: Arrival,
    payloads: Share,
    control: Share,
    /// The API and the remaining size of a frame that has been begun.
    begun: Option<(Api, usize)>,
}

impl<R: AsyncRead + Unpin> Requests<R> {
    pub fn new(source: R, arrival: Arrival, budget: &Budget) -> Self {
        let (payloads, control) = (budget.publish.part(2), budget.control.part(4));
        Self { source: BufReader::with_capacity(16 << 10, source), arrival, payloads, control, begun: None }
    }

    /// Waits for a request to begin, and is false if the peer closes the connection instead. Only this can be cancelled.
    pub async fn has_more(&mut self) -> io::Result<bool> {
        Ok(self.begun.is_some() || !self.source.fill_buf().await?.is_empty())
    }

    /// The API of the next request.
    pub async fn peek(&mut self) -> io::Result<Api> {
        Ok(self.begin().await?.0)
    }

    async fn begin(&mut self) -> io::Result<(Api, usize)> {
        if let Some(begun) = self.begun {
            return Ok(begun);
        }
        let size = (self.source.read_u32().await? as usize).checked_sub(2).ok_or(Malformed("it is empty"))?;
        Ok(*self.begun.insert((Api::with_key(self.source.read_i16().await?)?, size)))
    }

    pub async fn next(&mut self) -> io::Result<Request> {
        let (api, size) = self.begin().await?;
        self.begun = None;
        self.check_size(size, if api == Api::Produce { PRODUCE_BYTES_MAX } else { REQUEST_BYTES_MAX })?;
        let credit = match api {
            // Strangers are few and their frames small, and they must not hold what clients need.
            _ if !self.arrival.is_admitted() => Credit::default(),
            Api::Produce => self.payloads.take(REQUEST_BYTES + size).await,
            _ => self.control.take(REQUEST_BYTES + REQUEST_GROWTH * size).await,
        };
        Ok(Request::parse(api, read_frame(&mut self.source, size).await?, credit)?)
    }

    /// A frame that has no header, as follows version 0 of SaslHandshake.
    pub async fn next_bare(&mut self) -> io::Result<Bytes> {
        let size = self.source.read_u32().await? as usize;
        self.check_size(size, 64 << 10)?;
        read_frame(&mut self.source, size).await
    }

    fn check_size(&self, size: usize, usual_max: usize) -> Result<(), Malformed> {
        if size <= self.arrival.bytes_max(usual_max) {
            Ok(())
        } else {
            Err(Malformed("it is over the size limit"))
        }
    }
}
