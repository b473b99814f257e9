executable('store_load', 'store_load.c', dependencies: proto)
