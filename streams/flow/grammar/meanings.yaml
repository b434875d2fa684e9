# What each built-in property means, unless its declaration says so.
#
# A section's heading lists places. A place is some of the dotted words in a type's name, followed by the keys
# down to the property. The place that ends nearest to the property wins, and `any` comes last.

any:
  accessKeyId: The id of the access key.
  action: What to do with each file once it is stored.
  allowFailed: Whether the task succeeds when the status is 400 or more.
  apiKey: The service's API key. Take it from `secret()`.
  baseUrl: The address of the service's API.
  charset: The text's encoding.
  contentType: The media type of what is sent.
  customFields: Names and values to add to the report of the execution.
  customMessage: Text to add to the report of the execution.
  description: What it is for.
  displayName: Its name for people to read.
  dryRun: Whether only to say what would change.
  endDate: Nothing later than this counts.
  endpointOverride: An address to use in place of the service's own.
  errorOnMissing: Whether the task fails if there is no such thing.
  executionId: The execution's id.
  fetchType: Whether to give the first result, all of them, a stored file of them, or none.
  flowId: The flow's id.
  from: The URI of the stored file to read.
  headers: The request's headers.
  host: The server's name or address.
  id: A name that sets it apart from the others.
  includeChildNamespaces: Whether the namespace's children count too.
  key: The key to act on.
  knownHosts: The SSH host keys to trust.
  maxFiles: The most files to take.
  maxRecords: The most records to read.
  method: The HTTP method.
  namespace: The namespace to act on.
  namespacePattern: A pattern of the namespaces to act on.
  namespaces: The namespaces to act on.
  options: The request's timeouts and further headers.
  overwrite: Whether to replace what is there.
  passphrase: The passphrase of the private key.
  password: The user's password. Take it from `secret()`.
  payload: The JSON that is sent to the service.
  port: The server's port.
  prefix: Only keys that begin with this count.
  privateKey: The SSH private key, as text.
  recursive: Whether subfolders count too.
  region: The cloud region.
  secretKeyId: The secret of the access key. Take it from `secret()`.
  sessionToken: The token that goes with a temporary access key.
  startDate: Nothing earlier than this counts.
  tasks: The tasks to run.
  timeZoneId: The time zone in which dates are read and written.
  timezone: The time zone in which its times are meant, such as Europe/Paris.
  type: Which kind it is. This decides its other properties.
  uri: The URI of the stored file.
  url: The address of the service.
  username: The user to log in as.
  # Scripts and commands
  beforeCommands: Commands that run first, in the same shell.
  commands: The commands to run, in order.
  containerImage: The image, if the runner uses containers.
  docker: The old way to set up a container. Use `taskRunner`.
  env: More environment variables.
  failFast: Whether the first command that fails ends the task.
  inputFiles: Files to put in the working directory, each name with its text or a stored file's URI.
  interpreter: The shell that is given the commands, with its arguments.
  namespaceFiles: Which namespace files to put in the working directory.
  outputDirectory: Whether to store all that is written to `{{ outputDir }}`.
  outputFiles: The files to store when the task ends.
  runner: The old way to choose a runner. Use `taskRunner`.
  script: The program's source.
  taskRunner: Whether it runs as a process, in a container or in a pod.

# The parts of a flow

input:
  allowCustomValue: Whether a value that is not offered is accepted too.
  inputs: The inputs that it groups.
  isRadio: Whether a form should show the values as radio buttons.
  itemType: The type of each item.
  required: Whether it must have a value.
  values: The values to choose from.
input.dependsOn:
  condition: This input exists only if this holds.
  inputs: The ids of the inputs to resolve first.
outputs:
  type: The type that the value is converted to.
  value: The template that gives it.
checks:
  behavior: What happens to a start that fails the check.
  message: What to say if the check fails.
  style: How grave the message looks.
  when: What must hold of the inputs.
listeners:
  conditions: The tasks run only if all of these hold.
pluginDefaults:
  values: The properties to give to those types.
concurrency:
  limit: The most executions at once.
rate:
  limit: The most starts within `per`.
  per: The length of time that `limit` is for.
retry:
  behavior: Whether to run the failed task again, or to start a new execution.
  delayFactor: Each wait is this many times the one before.
  interval: The wait before the first retry.
  maxInterval: The longest wait.
  minInterval: The shortest wait.
sla:
  assert: The condition that must go on holding.
  duration: How long the execution may take.

# Core tasks

Dag.tasks:
  dependsOn: The ids of the tasks that must be over first.
  task: The task to run.
If:
  condition: Chooses between `then` and `else`.
  else: The tasks to run if the condition does not hold.
  then: The tasks to run if the condition holds.
Switch:
  cases: The tasks to run for each value.
  defaults: The tasks to run if no case fits.
  value: The template whose result names the case.
LoopUntil:
  checkFrequency: How often to repeat, and for how long.
  condition: The loop ends once this holds after a pass.
  failOnMaxReached: Whether to fail on reaching a limit of `checkFrequency`.
  interval: The wait between passes.
  maxDuration: How long to go on at most.
  maxIterations: The most passes.
Pause:
  groups: The groups whose members may resume it.
  onPause: A task that runs when the pause begins.
  onResume: The inputs to ask of whoever resumes it.
  pauseDuration: How long to wait at most.
  tasks: The tasks to run once it is resumed.
  users: The users who may resume it.
Subflow ForEachItem:
  inheritLabels: Whether the child gets this execution's labels too.
  inputs: The child's inputs.
  labels: The child's labels.
  namespace: The namespace of the flow to start.
  restartBehavior: Whether a restart runs the failed child again, or starts a new one.
  wait: Whether to wait for the child to end.
ForEachItem storage:
  batch: How to cut the file.
  bytes: The size of each part, such as `10MB`.
  partitions: How many parts to make.
  regexPattern: Makes a part for each value of this regular expression's first group.
  rows: How many lines each part has.
  separator: The text that is written after each line.
WorkingDirectory:
  cache: The files to keep for the next execution.
  patterns: Patterns of the files to keep.
  ttl: How long the cache counts after its last change.
Sleep:
  duration: How long to wait.
Log Echo:
  level: The level to log at.
  message: The text to log, or a list of lines.
debug:
  format: The text, which is usually a template.
OutputValues:
  values: The names and values to output.
execution:
  condition: The task fails only if this holds.
  conditions: What must all hold.
  errorMessage: The message to fail with.
  expression: Only flows for whose `count` this holds are reported.
  flows: The flows to count, each a `namespace` and a `flowId`.
  ignoreMissing: Whether to accept a name that is not set.
  inputs: The values for the pause's `onResume`.
  labels: The labels to set.
  purgeExecution: Whether to delete the executions themselves.
  purgeLog: Whether to delete their logs.
  purgeMetric: Whether to delete their metrics.
  purgeStorage: Whether to delete their files.
  state: The state to end in.
  states: Only executions in these states count.
  variables: The names and values to set.
UnsetVariables:
  variables: The names to remove.
Emit:
  headers: The record's headers.
  key: The record's key.
log:
  level: The lowest level to fetch.
  logLevels: Only lines of these levels are deleted.
  purgeExecutionLogs: Whether to delete the logs of executions.
  purgeNonExecutionLogs: Whether to delete other logs, of which history has none.
  tasksId: Only the lines of these tasks are fetched.
PurgeKV PurgeFiles PurgeFlows:
  behavior: Which entries or versions to delete, and which to keep.
  expiredOnly: Whether only expired keys are deleted.
  filePattern: A pattern of the files to delete.
  keyPattern: A pattern of the keys to delete.
kv redis:
  kvDescription: A note to keep with the value.
  kvType: The type to store the value as.
  ttl: How long the value is kept.
  value: The value to store.
state:
  data: The names and values to merge into the state.
  name: The state's name.
  namespace: Whether all flows of the namespace share the state.
  taskrunValue: Whether each value of a loop has a state of its own.
namespace:
  conflict: What to do if the namespace has such a file already.
  destination: The folder to put the files in.
  files: Patterns of the files to act on.
namespace git:
  filesMap: The name of each file, with its stored file's URI.
storage:
  content: The text to write.
  errorOrNullBehavior: What to do with an item for which the condition fails or is null.
  expr: The template of an item's key. The last item of each key stays.
  extension: The new file's extension.
  files: The URIs of the files to join.
  filterCondition: The template that is tested on each item.
  filterType: Whether to keep or to drop the items for which it holds.
  inputs: Files to write, each name with its text or a stored file's URI.
  outputs: Patterns of the files to store.
Concat:
  separator: The text that is written after each file.
http:
  body: The request's body, which is JSON unless `contentType` says otherwise.
  concatJqExpression: Picks the text to join from each event, such as `.data.text`.
  encryptBody: Whether to encrypt the answer's body in the outputs.
  failedOnMissingJq: Whether to fail if the expression finds nothing in an event.
  failOnEmptyResponse: Whether to fail if the answer has no body.
  formData: The fields of a form to send as the body.
  options: The login, timeouts, proxy, redirects and accepted statuses.
  params: Parameters to add to the URI's query.
  responseCondition: It fires if this holds for `response`.
  saveAs: The stored file's name.
  sslOptions: The old way to write `options.ssl`.
  uri: The address to call.
Publish:
  metrics: The metrics to record, each a `type`, a `name` and a `value`.
TemplatedTask:
  spec: The template of one task's YAML.

# Triggers and conditions

trigger:
  cron: When it fires, such as `0 9 * * MON` or `@daily`.
  dates: The dates and times at which it fires.
  enabled: Whether to switch the trigger on or off.
  responseCode: The status to answer with, if it waits.
  responseContentType: The media type of the answer, if it waits.
  title: The tool's name for people to read.
  toolName: The name by which an agent calls it.
  trigger: The trigger's id.
annotations:
  destructive: Whether a call may delete or overwrite something.
  idempotent: Whether a repeated call has no further effect.
  openWorld: Whether a call reaches outside systems.
  readOnly: Whether a call changes nothing.
trigger.Flow condition:
  deadline: The time of day by which all must have happened.
  endTime: The time of day at which the window closes.
  labels: The labels that the execution must have.
  namespace: The namespace to compare with.
  startTime: The time of day at which the window opens.
  timeWindow: When all must have happened.
  window: The window's length.
trigger.Flow:
  every: The length of windows that follow one another.
  field: What of the execution is compared.
  filters: The comparisons to make.
  flows: The flows whose executions to wait for.
  from: The time of day from which executions count.
  lookback: The length of a window that ends now.
  operand: Whether all the filters must hold, or any.
  states: The states that the execution must reach one of.
  to: The time of day until which executions count.
  value: The value to compare with.
  values: The values for IN and NOT_IN.
  when: What else must hold of the execution.
  where: Filters that an execution must meet, for each entry.
filters:
  type: How to compare.
condition:
  after: The lower bound.
  before: The upper bound.
  comparison: Whether to compare the whole namespace, its start or its end.
  conditions: The conditions to combine.
  country: The country's code, such as FR.
  dayInMonth: Which of those days in the month.
  dayOfWeek: The day of the week.
  expression: The template to test.
  in: The states that count.
  notIn: The states that do not count.
  prefix: Whether a namespace that begins with this counts too.
  subDivision: The code of a region of that country.

# Scripts and tools

scripts:
  dependencies: The packages to install for this run.
  dependencyCacheEnabled: Whether packages may come from the worker's cache.
  extension: The extension of the script's file.
  pythonVersion: The version of Python, such as `"3.12"`.
  quiet: Whether JBang keeps its own messages back.
docker:
  commands: The arguments of the image's entry point.
  config: Docker's configuration for this task, in place of the worker's.
  cpu: The limit on processors, as `cpus`.
  credentials: The login to the image's registry.
  deviceRequests: The devices to give it, such as GPUs.
  entryPoint: The program to run in place of the image's own.
  extraHosts: More entries for its hosts file, each `NAME:ADDRESS`.
  host: The address of the container engine.
  memory: The limits on memory.
  networkMode: The network to join.
  portBindings: The ports to publish, each `HOST:CONTAINER`.
  privileged: Whether it runs privileged, which the worker must allow.
  pullPolicy: When to pull the image.
  shmSize: The size of `/dev/shm`.
  user: The user that it runs as.
  volumes: The folders to mount, which the worker must allow.
  wait: Whether to wait for the container to end.
kubernetes:
  apiGroup: The resource's API group, such as `apps`.
  apiVersion: The resource's API version.
  connection: The cluster's address and credentials.
  containerDefaultSpec: Defaults for every container of the pod.
  delete: Whether to delete the pod once it has ended.
  fileSidecar: The image and resources of the containers that move files.
  inheritClusterConfig: Whether `connection` starts from the worker's own settings.
  metadata: The pod's name, labels and annotations.
  namespace: The namespace in the cluster.
  resourcesNames: The names of the objects.
  resourceType: The kind of object, such as `deployments`.
  resume: Whether the next delivery attaches to the same pod.
  spec: The objects to apply, as YAML or JSON.
  waitRunning: How long the pod may run.
  waitUntilReady: How long to wait for the objects to be ready.
  waitUntilRunning: How long the pod may take to start.
PodCreate:
  spec: The pod's spec.
dbt:
  dbtPath: The path of the dbt program.
  debug: Whether dbt logs in detail.
  dockerOptions: The old spelling of `docker`.
  exclude: The nodes to leave out.
  fullRefresh: Whether to rebuild incremental models.
  loadManifest: The KV `key` and `namespace` to read `manifest.json` from.
  logFormat: The form of dbt's log. With JSON each line keeps its level.
  parseRunResults: Whether to store `run_results.json`.
  profiles: The content of `profiles.yml`.
  projectDir: The project's folder in the working directory.
  pythonPath: The Python that makes the virtual environment.
  requirements: The packages to install, such as `dbt-duckdb`.
  select: The nodes to run.
  selector: The name of a selector in `selectors.yml`.
  storeManifest: The KV `key` and `namespace` to keep `manifest.json` under.
  target: The profile's target to use.
  thread: How many threads dbt uses.
  warnError: Whether dbt's warnings count as errors.
ansible:
  ansibleConfig: The text of `ansible.cfg`.
  autoInstallGalaxyRequirements: Whether to install what `requirements.yml` names first.
  autoInstallPythonRequirements: Whether to install what `requirements.txt` names first.
  outputLogFile: Whether to store Ansible's log.
  outputsMode: Whether to output every result, or only what the module `kestra` is given.
AwsCLI GCloudCLI AzCLI:
  outputFormat: The form in which the commands print.
  projectId: The Google Cloud project.
  serviceAccount: The JSON of a service account's key. Take it from `secret()`.
  servicePrincipal: Whether the login is a service principal's.
  stsCredentialSource: Where the credentials that assume the role come from.
  stsEndpointOverride: An address to use in place of that of STS.
  stsRoleArn: The role to assume.
  stsRoleExternalId: The external id that the role asks for.
  stsRoleSessionDuration: How long the role's session lasts.
  stsRoleSessionName: The name of the role's session.
  tenant: The Azure tenant to log in to.
cloudquery:
  configs: The sources and destinations, each a map or a stored file's URI.
  logConsole: Whether CloudQuery logs to the console.
git:
  authorEmail: The address of the commit's author.
  authorName: The name of the commit's author.
  branch: The git branch.
  cloneAllBranches: Whether to fetch every branch.
  cloneSubmodules: Whether to clone submodules too.
  commit: The commit to check out.
  commitMessage: The commit's message.
  delete: Whether to delete what the source no longer has.
  directory: The folder to clone into.
  failOnMissingDirectory: Whether to fail if the repository has no `gitDirectory`.
  files: Patterns of the files to push.
  flows: Patterns of the ids of the flows to push.
  gitDirectory: The folder in the repository.
  ignoreInvalidFlows: Whether to pass over a flow that is not valid.
  noProxy: Whether to connect without the worker's proxy.
  noTags: Whether to leave the tags unfetched.
  sourceNamespace: The namespace whose flows are pushed.
  tag: The tag to check out.
  targetNamespace: The namespace that the flows get.
  trustedCaPemPath: The path of a PEM file with the certificates to trust.
  url: The repository's address.
git.Push:
  addFilesPattern: The files and folders to commit. They are names, not patterns.
  author: The `name` and `email` of the commit's author.
  directory: The folder to commit, in the working directory.
  flows: Whether and where to write the namespace's flows.

# Data

serdes:
  allowExtraCharsAfterClosingQuote: Whether text may follow a field's closing quote.
  alwaysDelimitText: The old way to write the `quoteMode` ALWAYS.
  compressionCodec: How the pages are compressed.
  dateFormat: Java's pattern for a date.
  dateTimeFormat: Java's pattern for a date with a time.
  datetimeFormat: Java's pattern for a date with a time.
  dateTimeRender: Whether a date is read as a date or as Excel's number.
  decimalSeparator: The character before a number's fraction.
  dictionaryPageSize: The most bytes in a dictionary page.
  errorOnDifferentFieldCount: Whether rows without a header must all be as long.
  escapeFormulas: Whether to put `'` before text that a spreadsheet would run.
  falseValues: The texts that mean false.
  fieldSeparator: The character between fields.
  header: Whether the first row names the columns.
  headerLine: The line at which the table starts.
  inferAllFields: Whether text such as `NA` is null when there is no `schema`.
  lineDelimiter: The text that ends each row.
  newLine: True for one value on each line, and false for one array.
  nullValues: The texts that mean null.
  onBadLines: Whether a bad row fails the task, or is left out with or without a warning.
  onEmptyHeader: Whether to drop or to name a column that has no name.
  pageSize: The bytes in a page.
  parquetVersion: The version of Parquet's format.
  quoteMode: Which fields get quotes.
  rowGroupSize: The most bytes in a row group.
  schema: An Avro record. Without it, one is inferred from all the rows.
  sheetsTitle: The sheet's title.
  skipEmptyRows: Whether to leave out rows with no value.
  skipRows: How many rows to leave out after the header.
  strictSchema: Whether to refuse a field that the schema lacks.
  styles: Whether cells with dates get a date's format.
  textDelimiter: The character that quotes a field.
  timeFormat: Java's pattern for a time of day.
  trueValues: The texts that mean true.
  valueRender: Changes nothing. A formula gives the result that was saved with it.
IonToExcel:
  from: A stored file's URI, or a map of sheets' titles and URIs.
ExcelToIon:
  sheetsTitle: The sheets to read. By default, all.
  skipRows: How many rows to leave out above the header.
compress:
  algorithm: The kind of archive.
  compression: The kind of compression.
  maxBytes: The most bytes that the file may unpack to.
ArchiveCompress:
  from: Each name in the archive, with its stored file's URI.
jdbc:
  afterSQL: SQL to run after `sql`, in the same transaction.
  chunk: How many rows are sent at a time.
  columns: The columns to copy or insert, in order.
  communityExtensions: The extensions that DuckDB installs and loads first.
  cursorColumn: A column that rises. Only rows past the last one seen fire.
  databaseUri: A stored database to start from.
  delimiter: The character between columns.
  encoding: The file's encoding.
  escape: The character before a quote within a CSV value.
  fetch: The old way to write the `fetchType` FETCH.
  fetchOne: The old way to write the `fetchType` FETCH_ONE.
  forceNotNull: The columns in which no value is read as null.
  forceNull: The columns in which a quoted `nullString` is null too.
  forceQuote: The columns whose values always get quotes.
  format: The file's format.
  freeze: Whether to load the rows already frozen.
  header: Whether the file's first line names the columns.
  inputFile: The stored file that `LOAD DATA LOCAL` reads.
  nullString: The text that stands for null.
  outputDbFile: Whether to store the database, and output its URI.
  parameters: The values of the named parameters in `sql`.
  quote: The character that quotes a CSV value.
  sql: The SQL to run.
  sqliteFile: A stored database to start from, like `databaseUri`.
  ssl: Whether to connect with TLS.
  sslCert: The client's certificate, as PEM text.
  sslKey: The client's private key, as PEM text.
  sslKeyPassword: The password of `sslKey`.
  sslMode: Whether TLS is required, and what of the server's certificate is checked.
  sslRootCert: The certificates to trust, as PEM text.
  store: The old way to write the `fetchType` STORE.
  table: The table to use, if there is no `sql`.
  transaction: Whether all the statements run in one transaction.
  url: The database's JDBC URL.
kafka Emit:
  keyAvroSchema: The key's Avro schema, as JSON.
  topic: The topic's name.
  valueAvroSchema: The value's Avro schema, as JSON.
kafka:
  failOnDataLoss: Whether to fail if records were removed before they were read.
  from: A record with `key` and `value`, or a list or an Ion file of them.
  groupId: The consumer group whose offsets say where to go on.
  groupType: The kind of group.
  headerFilters: Only records with these headers count.
  keyDeserializer: How keys are read.
  keySerializer: How keys are written.
  maxDuration: How long to read at most.
  onSerdeError: What to do with a record that cannot be read, as a `type`.
  partitions: The partitions to read. By default, all.
  pollDuration: How long to wait if there are no records.
  properties: The settings of Kafka's client, with `bootstrap.servers`.
  schemaRegistryVendor: Another way to give the schema registry's URL.
  serdeProperties: The settings of the schema registry, such as `schema.registry.url`.
  since: The time from which to read at first.
  topicPattern: A regular expression for the topics to read.
  transactional: Whether to send all the records in one transaction.
  valueDeserializer: How values are read.
  valueSerializer: How values are written.
redis:
  amount: How much to add.
  batchSize: How many values are sent at a time.
  count: How many values are taken at a time.
  failedOnMissing: Whether to fail if a key does not exist.
  from: A list of values, or the URI of an Ion file.
  get: Whether to output the old value.
  keys: The keys to delete.
  maxDuration: How long to go on taking values.
  options: When the key expires and, for Set, whether it must exist.
  serdeType: Whether values are text or JSON.
s3 minio:
  acl: The object's canned access list, such as `private`.
  bucket: The bucket's name.
  cacheControl: The object's `Cache-Control` header.
  compatibilityMode: Changes nothing, since every request suits a service that is not AWS.
  contentDisposition: The object's `Content-Disposition` header.
  contentEncoding: The object's `Content-Encoding` header.
  contentLanguage: The object's `Content-Language` header.
  delimiter: Keys that have this after the prefix are left out.
  endpoint: The server's address.
  expectedBucketOwner: The account that must own the bucket.
  expires: The object's `Expires` header.
  filter: Whether files count, or folder markers, or both.
  forcePathStyle: Changes nothing, since every request suits a service that is not AWS.
  from: A stored file's URI, or a list or a map of them.
  key: The object's key.
  marker: The listing starts after this key.
  maxKeys: The most keys to list.
  metadata: Names and values to keep with the object.
  moveTo: The `bucket` and the `key` prefix for the action MOVE.
  objectLockEnabledForBucket: Whether its objects can be locked.
  on: Whether new objects fire, or changed ones, or both.
  regexp: Only keys that match this regular expression count.
  requestPayer: Set it to `requester` for a bucket that charges its callers.
  serverSideEncryption: How the service encrypts the object.
  startAfter: The listing starts after this key, like `marker`.
  stateKey: The key in which Kestra listed the objects that it had seen, before an import.
  storageClass: The object's storage class, such as STANDARD_IA.
  tagging: The object's tags.
  versionId: The version to read. By default, the latest.
fs:
  authMethod: Whether to log in with the password or the key.
  checksumAlgorithm: The kind of checksum.
  checksumExpected: The checksum that the file must have.
  from: The path on the server.
  keyExchangeAlgorithm: The SSH key exchange to use.
  keyfile: The SSH private key, as text.
  moveDirectory: The folder for the action MOVE.
  privateKeyPassphrase: The passphrase of `privateKey`.
  regExp: Only paths that match this regular expression count.
  rootDir: Whether paths start at the user's home folder, and not at the root.
  sort: The order of the files.
  strictHostKeyChecking: Whether to trust only known keys, also a host's first key, or any.
  to: The path on the server to write to.
  uri: The path on the server to delete.
  validateChecksum: Whether to compare the file with `checksumExpected`.
sftp.Upload sftp.Uploads:
  from: The stored file or files to send.

# Messages

email sendgrid:
  attachments: The files to attach, each a `uri`, a `name` and a `contentType`.
  cc: Who gets a copy.
  embeddedImages: The images that the HTML shows as `cid:NAME`.
  from: The sender's address.
  htmlContent: The message as HTML.
  htmlTextContent: The message as HTML.
  plainTextContent: The message as plain text.
  sendgridApiKey: SendGrid's API key. Take it from `secret()`.
  subject: The message's subject.
  textContent: The message as plain text.
  to: The recipients' addresses.
  transportStrategy: Whether to use TLS from the start, STARTTLS, or either if it can.
  trustedHosts: The hosts whose certificates are not checked.
  verifyServerIdentity: Whether the certificate must name the host.
slack zulip discord:
  avatarUrl: The address of the sender's picture.
  channel: The channel to post in.
  content: The message's text.
  embedList: More cards to show, each with a `title`, a `description` and the like.
  iconEmoji: The emoji to show as the sender's picture.
  iconUrl: The address of the sender's picture.
  messageText: The message in Markdown, in place of `payload`.
  username: The name to post under.
teams:
  activitySubtitle: The line under the card's title.
  activityTitle: The card's title.
  themeColor: The card's colour, in hex.
chat line whatsapp twilio:
  accountSID: The id of the Twilio account.
  authToken: The account's token. Take it from `secret()`.
  body: Text to send in place of the report.
  channelAccessToken: The channel's token. Take it from `secret()`.
  from: The sender's phone number.
  identity: The identity of the user to notify.
  messageId: The message's id.
  profileName: The sender's name.
  recipientId: The recipient's id.
  tag: Users with this tag are notified.
  text: Text to send in place of the report.
  textBody: Text to send in place of the report.
  whatsAppIds: The WhatsApp ids of the contacts.
telegram qq:
  channel: The id of the chat to post in.
  parseMode: The markup that the text is in.
  recipientIds: The users who each get a message.
  token: The bot's token. Take it from `secret()`.
telegram:
  payload: The message's text.
pagerduty opsgenie zenduty squadcast:
  alertType: How grave it is, or that it is resolved.
  alias: Alerts with the same alias are one.
  authorizationToken: The `Authorization` header. Take it from `secret()`.
  deduplicationKey: Events with the same key belong to one alert.
  entityId: Alerts with the same id belong to one incident.
  eventAction: Whether to `trigger`, `acknowledge` or `resolve`.
  eventId: Events with the same id belong to one incident.
  message: The alert's title.
  payloadSummary: The alert's summary.
  priority: The alert's priority, from P1 to P5.
  responders: Who is told, each id with its type.
  routingKey: The integration's key. Take it from `secret()`.
  status: Whether to `trigger` or `resolve`.
  summary: Text to send in place of the report.
  tags: The alert's tags.
  urls: Links to add to the alert.
  visibleTo: Who may see it without being told, each id with its type.
sentry:
  dsn: The project's DSN. Take it from `secret()`.
  endpointType: Which of Sentry's two APIs to call.
  errors: Errors to attach to the event.
  eventId: The event's id, of 32 hex digits.
  extra: More names and values for the event.
  level: How grave the event is.
  platform: The platform that the event comes from.
  serverName: The host that the event comes from.
  transaction: The name of what was being done.
jira:
  accessToken: A token in place of `username` and `password`. Take it from `secret()`.
  issueTypeId: The id of the issue's type.
  labels: The issue's labels.
  projectKey: The key of the project to file it in.
  summary: The issue's title.
zapier:
  content: The names and values to send.

# Language models

ChatCompletion Responses:
  frequencyPenalty: How much to discourage a token for each time that it has appeared.
  functionCall: The function that the model must call, or `auto` or `none`.
  functions: The functions that the model may call.
  input: The prompt, or a list of messages.
  jsonResponseSchema: The JSON Schema that the answer must fit.
  logitBias: Token ids, each with how much likelier to make it.
  maxOutputTokens: The most tokens in the answer, its reasoning included.
  maxTokens: The most tokens in the answer.
  messages: The conversation so far.
  model: The model's name.
  modelName: The model's name.
  n: How many answers to make.
  parallelToolCalls: Whether the model may call several tools at once.
  presencePenalty: How much to discourage a token that has appeared at all.
  previousResponseId: The response that this one goes on from.
  prompt: A user's message, which is added to `messages`.
  promptCaching: Whether to ask the service to cache the prompt.
  promptId: The id of a prompt that the service keeps.
  promptVariables: The values of that prompt's variables.
  reasoning: The settings of reasoning, such as `effort`.
  stop: Texts at which the answer ends.
  store: Whether the service keeps the response.
  system: The instructions that come before the conversation.
  temperature: How random the answer is.
  text: The settings of the answer's text, such as its `format`.
  toolChoice: Whether the model may or must call a tool.
  tools: The tools that the model may call.
  topK: Each token is drawn from this many of the likeliest.
  topP: Each token is drawn from the likeliest that add up to this chance.
  user: An id of the end user, for the service's checks on abuse.

# Inside a property. A map that many types share is described by the first place at which it is met.

docker.Docker:
  delete: Whether to remove the container once it has ended.
  fileHandlingStrategy: Whether the working directory is copied to a volume, or mounted.
  image: The image, in place of `containerImage`.
  killGracePeriod: How long a killed container has to end.
  resume: Whether the next delivery attaches to the same container.
credentials:
  auth: The Base64 of `USER:PASSWORD`.
  identityToken: A token from which the engine gets an access token.
  registry: The registry's address. By default, the image's.
  registryToken: A bearer token for the registry.
deviceRequests:
  capabilities: Lists of capabilities, such as `gpu`. A device must have all of one list.
  count: How many devices to give it, or -1 for all.
  deviceIds: The devices to give it, by id.
  driver: The devices' driver, such as `nvidia`.
  options: The driver's own options.
cpu memory:
  cpus: How many processors it may use.
  kernelMemory: The limit on the kernel's memory.
  memory: The limit on memory, such as `512MB`.
  memoryReservation: The soft limit, which applies when the host is short of memory.
  memorySwap: The limit on memory and swap together.
  memorySwappiness: How readily its pages are swapped out, from 0 to 100.
  oomKillDisable: Whether to keep the kernel from killing it when it is out of memory.
runner.Kubernetes:
  annotations: The pod's annotations.
  config: The cluster's address and credentials.
  containerSpec: A template for the container `main`.
  credentials: The login to the image's registry.
  fileSideCarSpec: A template for the containers that move files.
  labels: The pod's labels.
  nodeSelector: The labels that the pod's node must have.
  podSpec: A template for the pod's spec.
  pullPolicy: When to pull the image.
  resources: The script's requests and limits.
  serviceAccountName: The service account that the pod runs as.
  syncWorkingDirectory: Whether to fetch all of the working directory back.
  tolerations: The taints that the pod tolerates.
  waitForLogs: "Has no effect: each log is read to its end."
  waitUntilCompletion: How long the pod may run.
resources:
  limit: The most that it may use, by resource, such as `memory`.
  request: What is reserved for it, by resource, such as `cpu`.
fileSidecar:
  defaultSpec: A template for those containers.
  image: Their image.
  resources: Their requests and limits, as in a pod.
config connection:
  apiVersion: &tuning "Has no effect: it tunes Kestra's client."
  caCertData: The certificates to trust.
  clientCertData: The certificate to log in with.
  clientKeyAlgo: *tuning
  clientKeyData: That certificate's key. Take it from `secret()`.
  disableHostnameVerification: Whether to accept a certificate that names another host.
  masterUrl: The address of the cluster's API.
  maxConcurrentRequests: *tuning
  maxConcurrentRequestsPerHost: *tuning
  oauthToken: The bearer token to log in with. Take it from `secret()`.
  trustCerts: Whether to accept any certificate.
  watchReconnectInterval: *tuning
namespaceFiles:
  enabled: Whether to put any there.
  exclude: Patterns of the files to leave out.
  folderPerNamespace: Whether each namespace's files go in a folder of their own.
  ifExists: What to do if the working directory has such a file already.
  include: Patterns of the files to take. By default, all.
  namespaces: The namespaces to take them from. By default, the flow's.
behavior:
  before: Only versions older than this date are deleted.
  keepAmount: How many of the newest versions to keep.
options sslOptions:
  connectionPoolIdleTimeout: *tuning
  connectTimeout: How long connecting may take.
  defaultCharset: *tuning
  expirationDate: When the key expires.
  expirationDuration: How long until the key expires.
  insecureTrustAllCertificates: Whether to accept any certificate.
  keepTtl: Whether the key keeps the expiry that it has.
  maxContentLength: *tuning
  mustExist: Whether to set it only if it exists.
  mustNotExist: Whether to set it only if it does not exist.
  readIdleTimeout: How long the server may be silent.
  readTimeout: *tuning
Request.options Download.options SseRequest.options http.Trigger.options:
  allowedResponseCodes: The statuses with which the task succeeds.
  auth: The login.
  basicAuthPassword: &auth "Deprecated: use `auth`."
  basicAuthUser: *auth
  connectTimeout: &timeout "Deprecated: use `timeout`."
  defaultCharset: The encoding of an answer that names none.
  enabledTcpExtendedKeepAlive: *tuning
  followRedirects: Whether to follow a redirect.
  logLevel: *tuning
  logs: *tuning
  proxy: The proxy to connect through.
  proxyAddress: &proxy "Deprecated: use `proxy`."
  proxyPassword: *proxy
  proxyPort: *proxy
  proxyType: *proxy
  proxyUsername: *proxy
  readIdleTimeout: *timeout
  readTimeout: *timeout
  ssl: How the server's certificate is checked.
  timeout: How long to wait for the server.
options.timeout options.auth options.proxy:
  address: The proxy's name or address.
  connectTimeout: How long connecting may take.
  readIdleTimeout: How long the server may be silent.
  token: The bearer token. Take it from `secret()`.
metrics:
  name: The metric's name.
  tags: Names and values that set it apart from others of that name.
  value: A number, or a duration for a timer.
author:
  email: The address of the commit's author.
  name: The name of the commit's author.
Push.flows:
  childNamespaces: Whether the flows of the namespace's children are pushed too.
  enabled: Whether to push the namespace's flows.
schemaRegistryVendor:
  schemaRegistryUrl: The schema registry's address.
attachments embeddedImages:
  name: The file's name in the message.
embedList:
  authorName: The name that is shown as its author.
  color: Its red, green and blue, each from 0 to 255.
  footer: The text below it.
  thumbnail: The address of its small picture.
  title: Its title.
  websiteUrl: The address that it links to.
messages:
  content: The message's text.
  name: The name of whoever wrote it.
  role: Who wrote it, such as `user` or `system`.
functions tools:
  enumValues: The values that it may have.
  inputSchema: The JSON Schema of its arguments.
  name: The name by which the model knows it.
  parameters: Its arguments.
  required: Whether the model must give it.
