import { render } from "preact";
import { followLinks } from "./address";
import { Shell } from "./shell";

followLinks();
render(<Shell />, document.body);
