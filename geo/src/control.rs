//! What operators change. A link's settings are this region's, and retirement is the whole instance's.

use geminga_broker::Broker;
use geminga_protocol::admin::GeoChange;
use geminga_protocol::{Error, ErrorCode, Region, Result};

use crate::geo::Shared;
use crate::home;

pub(crate) async fn change(geo: &Shared, broker: &Broker, change: GeoChange) -> Result<()> {
    match change {
        GeoChange::Pause { region, paused } => {
            geo.records.update(other(geo, &region)?, |link| link.paused = paused).await
        }
        GeoChange::Limit { bytes_per_s: Some(0), .. } => {
            Err(Error::invalid("a link's limit must be above 0: pause the link instead"))
        }
        GeoChange::Limit { region, bytes_per_s } => {
            geo.records.update(other(geo, &region)?, |link| link.bytes_per_s = bytes_per_s).await
        }
        GeoChange::Retire { retired: true, .. } if geo.is_retired(&geo.region) => {
            Err(Error::invalid(format!(
                "region {0} is itself retired: connect to another, or first run `geminga region reinstate {0}`",
                geo.region
            )))
        }
        GeoChange::Retire { region, retired: true } => geo.global.retire(other(geo, &region)?, true).await,
        GeoChange::Retire { region, retired: false } => geo.global.retire(known(geo, &region)?, false).await,
        GeoChange::Home { namespace, settings } => {
            home::control::configure(geo, broker, &namespace, settings).await
        }
        GeoChange::Switch { namespace, to, accept_loss } => {
            home::control::switch(geo, &namespace, known(geo, &to)?, accept_loss).await
        }
        _ => Err(Error::new(ErrorCode::UNSUPPORTED, "this broker does not know that change: upgrade it")),
    }
}

fn known<'a>(geo: &Shared, region: &'a Region) -> Result<&'a Region> {
    let regions = geo.regions.borrow();
    if regions.contains_key(region) {
        return Ok(region);
    }
    let names = regions.keys().map(Region::as_str).collect::<Vec<_>>().join(", ");
    Err(Error::new(ErrorCode::NOT_FOUND, format!("there is no region {region}: choose from {names}")))
}

fn other<'a>(geo: &Shared, region: &'a Region) -> Result<&'a Region> {
    if *region == geo.region {
        return Err(Error::invalid(format!("this is region {region}: name another, or connect to another")));
    }
    known(geo, region)
}
