// A certified OpenID provider on loopback. Any name logs in, with any password.
// Usage: node provider.js LIBRARY SETTINGS_JSON

import { pathToFileURL } from "node:url";

const { default: Provider } = await import(pathToFileURL(process.argv[2]));
const { port, keys, secret, redirects, groups } = JSON.parse(process.argv[3]);

const provider = new Provider(`http://localhost:${port}`, {
  jwks: { keys },
  pkce: { required: () => true },
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  clients: [
    {
      client_id: "headrace",
      client_secret: secret,
      redirect_uris: redirects,
      grant_types: ["authorization_code", "urn:ietf:params:oauth:grant-type:device_code"],
    },
    { client_id: "ci", client_secret: secret, grant_types: ["client_credentials"], response_types: [] },
  ],
  features: {
    deviceFlow: { enabled: true },
    clientCredentials: { enabled: true },
    resourceIndicators: {
      getResourceServerInfo: (_, audience) => ({ scope: "", audience, accessTokenFormat: "jwt" }),
    },
  },
  findAccount: (_, sub) => ({
    accountId: sub,
    claims: () => ({ sub, email: `${sub}@example.com`, email_verified: sub !== "unverified", groups: groups[sub] }),
  }),
});

// Its own pages would fetch a font from the internet.
provider.use(async (context, next) => {
  await next();
  if (typeof context.body === "string") context.body = context.body.replace(/@import url\(.*?\);/g, "");
});
provider.listen(port, "127.0.0.1");
