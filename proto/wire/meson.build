proto_sources += files(
  'address.c',
  'base64.c',
  'c10d.c',
  'channel.c',
  'handshake.c',
  'key.c',
  'link.c',
  'store_client.c',
)
