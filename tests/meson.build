cmocka = dependency('cmocka', required: get_option('tests'))
if cmocka.found()
  subdir('sim')
  subdir('e2e')
  subdir('unit')
  subdir('broken')
  subdir('gpu')
  subdir('bench')
endif
if get_option('fuzz')
  subdir('fuzz')
endif
