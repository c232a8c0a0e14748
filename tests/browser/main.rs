//! The dashboard in headless Chromium and Firefox. `./dev browser` installs those, and runs this.

mod driver;
mod groups;
mod layout;
mod letters;
mod support;

mod prelude {
    pub use serde_json::json;
    pub use stream_runtime::{Admin, Dashboard, Fixed, Message};
    pub use stream_runtime_suite::Rig;
    pub use stream_runtime_suite::proxy::Proxy;
    pub use stream_runtime_suite::wait::*;
    pub use stream_runtime_suite::web::Site;

    pub use crate::driver::Browser;

    pub const OF: &str = "stream=orders&group=workers";

    /// Under a path, as most applications have it.
    pub fn serve(redis_url: &str) -> Site {
        let admin = block_on(Admin::connect(redis_url)).unwrap();
        let pages =
            || axum::Router::new().nest("/ops/streams", Dashboard::new(admin).behind_own_authentication().router());
        let mut site = Site::serve(pages);
        site.url += "/ops/streams";
        site
    }
}
