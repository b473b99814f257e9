proto_sources += files(
  'address.c',
  'base64.c',
  'c10d.c',
  'channel.c',
  'handshake.c',
  'key.c',
  'key_file.c',
  'link.c',
  'records.c',
  'store_client.c',
)
