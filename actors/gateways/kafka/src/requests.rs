//! Reads frames, taking credit for each before it allocates. A frame is its size, an API's key and
//! version, and the rest.

use std::fmt::Display;
use std::io;

use bytes::Bytes;
use geminga_runtime::server::{Arrival, during, fault};
use geminga_runtime::{Budget, Credit, MemoryPool, read_frame};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::api::{Request, RequestName};
use crate::messages::Api;
use crate::wire::Reader;

/// Kafka's own default. sarama and franz-go fill a request up to it, and would send a refused one again and again.
const PRODUCE_BYTES_MAX: usize = 100 << 20;
const REQUEST_BYTES_MAX: usize = 4 << 20;
/// What a request costs in memory apart from its bytes.
const REQUEST_BYTES: usize = 1 << 10;
/// About how much larger a request without batches is once decoded.
const REQUEST_GROWTH: usize = 8;

pub(crate) struct Requests<R> {
    source: BufReader<R>,
    arrival: Arrival,
    payloads: MemoryPool,
    control: MemoryPool,
    oversized_turn: MemoryPool,
    /// The API, the version and the remaining size of a frame that has been begun.
    begun: Option<(Api, i16, usize)>,
}

impl<R: AsyncRead + Unpin> Requests<R> {
    pub fn new(source: R, arrival: Arrival, budget: &Budget, oversized_turn: MemoryPool) -> Self {
        let (payloads, control) = (budget.publish.part(2), budget.control.part(4));
        let source = BufReader::with_capacity(16 << 10, source);
        Self { source, arrival, payloads, control, oversized_turn, begun: None }
    }

    /// Waits for a request to begin, and is false if the peer closes the connection instead. Only this can be cancelled.
    pub async fn has_more(&mut self) -> io::Result<bool> {
        Ok(self.begun.is_some() || !self.source.fill_buf().await?.is_empty())
    }

    /// The API of the next request.
    pub async fn peek(&mut self) -> io::Result<Api> {
        Ok(self.begin().await?.0)
    }

    async fn begin(&mut self) -> io::Result<(Api, i16, usize)> {
        if let Some(begun) = self.begun {
            return Ok(begun);
        }
        let size = self.source.read_u32().await? as usize;
        if !(4..=PRODUCE_BYTES_MAX).contains(&size) {
            let cause =
                format!("no Kafka request has {size} bytes: check the client's port and its TLS setting");
            return Err(fault("reading a request", cause));
        }
        let (key, version) = (self.source.read_i16().await?, self.source.read_i16().await?);
        let name = RequestName(key, version);
        let api = Api::with_key(key).ok_or_else(|| self.refuse(name, "the API is not served"))?;
        if api != Api::ApiVersions && !api.versions().contains(&version) {
            let (lowest, highest) = api.versions().into_inner();
            return Err(self.refuse(name, format!("only versions {lowest} to {highest} are served")));
        }
        Ok(*self.begun.insert((api, version, size - 4)))
    }

    pub async fn next(&mut self) -> io::Result<Request> {
        let (api, version, size) = self.begin().await?;
        self.begun = None;
        let name = RequestName(api as i16, version);
        let usual_max = if api == Api::Produce { PRODUCE_BYTES_MAX } else { REQUEST_BYTES_MAX };
        self.check_size(size, usual_max).map_err(|cause| self.refuse(name, cause))?;
        let is_oversized = api == Api::Produce && REQUEST_BYTES + size > self.payloads.size();
        let credit = match api {
            // Strangers are few and their frames small, and they must not hold what clients need.
            _ if !self.arrival.is_admitted() => Credit::default(),
            _ if is_oversized => self.oversized_turn.take(1).await,
            Api::Produce => self.payloads.take(REQUEST_BYTES + size).await,
            _ => self.control.take(REQUEST_BYTES + REQUEST_GROWTH * size).await,
        };
        let frame = read_frame(&mut self.source, size).await.map_err(|error| during(name, error))?;
        let request = Request::parse(api, version, frame, credit).map_err(|cause| fault(name, cause))?;
        self.arrival.note_name(&request.client_id);
        Ok(Request { outgrown_share: is_oversized.then(|| self.payloads.clone()), ..request })
    }

    /// A frame that has no header, as follows version 0 of SaslHandshake.
    pub async fn next_bare(&mut self) -> io::Result<Bytes> {
        let size = self.source.read_u32().await? as usize;
        self.check_size(size, 64 << 10).map_err(|cause| fault("signing in", cause))?;
        read_frame(&mut self.source, size).await
    }

    fn check_size(&self, size: usize, usual_max: usize) -> Result<(), String> {
        let bytes_max = self.arrival.bytes_max(usual_max);
        if size <= bytes_max {
            Ok(())
        } else {
            Err(format!("{size} bytes are over the limit of {bytes_max}"))
        }
    }

    /// Refuses a frame that has been read up to its version. The client's id nearly always came with that much.
    fn refuse(&self, name: RequestName, cause: impl Display) -> io::Error {
        let mut header = Reader::new(Bytes::copy_from_slice(self.source.buffer()));
        if let Ok(client_id) = header.read::<i32>().and_then(|_correlation| header.read::<String>()) {
            self.arrival.note_name(&client_id);
        }
        fault(name, cause)
    }
}
