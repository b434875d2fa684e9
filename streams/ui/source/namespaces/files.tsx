import { type Changes, parameter, queryString } from "../address";
import { api, Refusal, write } from "../api/client";
import { useLive } from "../api/live";
import { counted, withLineEndsOf } from "../format";
import { Action } from "../parts/action";
import { Card, Empty, Field, Loaded, Table, When } from "../parts/basics";
import { ask } from "../parts/dialog";

const EDITED_BYTES_MAX = 2 ** 20;

interface Entry {
  fileName: string;
  type: "File" | "Directory";
  size: number;
  lastModifiedTime: number;
}

const urlOf = (namespace: string, query: Changes, rest = "") =>
  api(`/namespaces/${namespace}/files${rest}${queryString(query)}`);

const folderLink = (folder: string) => location.pathname + queryString({ folder });

function upload(namespace: string, path: string, content: Blob) {
  const body = new FormData();
  body.append("fileContent", content, "file"); // Under a name that ends in `.zip`, it would be unpacked.
  return write("POST", urlOf(namespace, { path }), body);
}

export function Files({ namespace }: { namespace: string }) {
  const names = parameter("folder").split("/").filter(Boolean);
  const pathOf = (...more: string[]) => `/${[...names, ...more].join("/")}`;
  const live = useLive<Entry[]>(urlOf(namespace, { path: pathOf() }, "/directory"), { every: 5000 });

  async function uploadAll(fields: FormData) {
    for (const file of fields.getAll("files") as File[]) {
      await upload(
        namespace,
        pathOf(...String(fields.get("into")).split("/").filter(Boolean), file.name),
        file,
      );
    }
  }

  const tools = (
    <>
      <nav class="row" aria-label="Folders">
        {["top", ...names].map((name, depth) => (
          <span key={depth}>
            <a href={folderLink(names.slice(0, depth).join("/"))}>{name}</a> /
          </span>
        ))}
      </nav>
      <div class="row end">
        <a href={urlOf(namespace, {}, "/export")} download={`${namespace}.zip`}>
          Download all
        </a>
        <Action label="Upload" needs="author" kind="primary" title={`Upload to ${pathOf()}`} run={uploadAll}>
          <Field label="Files" hint="Each replaces any file of its name.">
            <input name="files" type="file" multiple required />
          </Field>
          <Field label="Into a subfolder (optional)">
            <input name="into" placeholder="scripts/daily" />
          </Field>
        </Action>
      </div>
    </>
  );
  return (
    <Card title="Files" tools={tools}>
      <Loaded live={live}>
        {(entries) =>
          entries.length ? (
            <Table wraps columns={["Name", "Size", "Changed", "Actions"]}>
              {entries.map((entry) => (
                <Row key={entry.fileName} namespace={namespace} path={pathOf(entry.fileName)} entry={entry} />
              ))}
            </Table>
          ) : (
            <Empty>There is no file here.</Empty>
          )
        }
      </Loaded>
    </Card>
  );
}

function Row({ namespace, path, entry }: { namespace: string; path: string; entry: Entry }) {
  const { fileName, size } = entry;
  const [url, isFile] = [urlOf(namespace, { path }), entry.type === "File"];
  const move = (fields: FormData) =>
    write("PUT", urlOf(namespace, { from: path, to: String(fields.get("to")) }));

  async function edit() {
    const text = await textAt(url);
    async function save(fields: FormData) {
      if ((await textAt(url)) !== text) throw new Refusal("The file has changed since you opened it.", 409);
      await upload(namespace, path, new Blob([withLineEndsOf(text, String(fields.get("text")))]));
    }
    const children = (
      <textarea
        name="text"
        class="editor"
        aria-label="Text"
        rows={20}
        spellcheck={false}
        defaultValue={text}
      />
    );
    ask({ label: "Save", title: `Edit ${path}`, run: save, children });
  }

  return (
    <tr>
      <td class="wide">
        {isFile ? (
          <a href={url} download={fileName}>
            {fileName}
          </a>
        ) : (
          <a href={folderLink(path)}>{fileName}/</a>
        )}
      </td>
      <td>{isFile && counted(size, "byte")}</td>
      <td>
        <When date={new Date(entry.lastModifiedTime).toISOString()} />
      </td>
      <td>
        <div class="row end">
          {isFile && size <= EDITED_BYTES_MAX && <Action label="Edit" needs="author" run={edit} />}
          <Action label="Move" needs="author" title={`Move ${path}`} run={move}>
            <Field label="New path">
              <input name="to" required defaultValue={path} />
            </Field>
          </Action>
          <Action
            label="Delete"
            needs="author"
            kind="danger"
            title={`Delete ${path}?`}
            run={() => write("DELETE", url)}
          >
            <p>{isFile ? "No copy is kept." : "All that the folder holds is deleted too."}</p>
          </Action>
        </div>
      </td>
    </tr>
  );
}

/** Decodes strictly and keeps a byte order mark, so that saving changes only what was edited. */
async function textAt(url: string) {
  const response = await fetch(url, { headers: { "X-Requested-With": "fetch" } }).catch(() => undefined);
  if (!response?.ok) throw new Refusal("The file cannot be read.", response?.status ?? 503);
  try {
    return new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(await response.arrayBuffer());
  } catch {
    throw new Refusal("This file is not UTF-8 text. Download it, and upload it again.", 422);
  }
}
